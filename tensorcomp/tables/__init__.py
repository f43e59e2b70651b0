"""Tables: tensors with named variables and labelled states, and their ways in and out."""
