"""Who is who: keys, certificates, invitations, the site registry, users and tokens."""
