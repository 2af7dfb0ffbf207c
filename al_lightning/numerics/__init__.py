"""PCA, neighbours, ridge and logistic regression, and the ensemble that combines them."""
