"""What a model is made of: formulas, priors, pooling, Ops, the choice kernel and the contract."""
