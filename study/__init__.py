"""An ablation study of encoder pretraining: one encoder, one factor at a time."""
