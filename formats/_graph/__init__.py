"""GraphDefs and SavedModels."""
