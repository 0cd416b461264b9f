"""What a container does in place of the installer and of systemd."""
