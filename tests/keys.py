"""The credentials of the servers on loopback. Importing them loads no client."""

ACCESS_KEY = "tfvfs-test"
SECRET_KEY = "tfvfs-test-secret"
