"""Who is who: keys, certificates, invitations, the site registry and tokens."""
