"""Other people's WebDataset tars, indexed where they lie."""
