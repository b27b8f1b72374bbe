"""Lets real TensorFlow use tfvfs's schemes. Only this package imports TensorFlow."""

from tfvfs.bridge._registration import register

__all__ = ["register"]
