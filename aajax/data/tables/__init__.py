"""Tables with a row for each image: reading them, and making a dataset of their cells."""
