"""Fine-tuning BERT and RoBERTa."""
