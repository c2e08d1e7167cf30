"""What the BERT tasks share: the tokenizer, a pretrained start, its flags, and export."""
