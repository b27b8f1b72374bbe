"""Executing one op at a time: the context, handles, variables and the tape."""
