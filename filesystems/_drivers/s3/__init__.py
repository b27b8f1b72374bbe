"""The driver for ``s3://``. botocore is imported when the first request is made."""
