"""`partners`. A partner is a chunk of another sample, which is read and changed as any chunk is."""
