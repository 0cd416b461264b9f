"""`densa demo`: a real deployment on one host, driven through its own commands."""
