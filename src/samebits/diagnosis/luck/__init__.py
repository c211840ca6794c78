"""What the seed alone does to a metric (`spread`), and what rounding alone does to the weights (`drift`)."""
