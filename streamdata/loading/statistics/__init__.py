"""The statistics behind `Normalize`: fitted in one pass, saved and loaded."""
