"""Pre-training BERT on plain text: masked words, and next-sentence pairs."""
