"""The heads that code each image over a dictionary, and classify a pair of codes with an SVM."""
