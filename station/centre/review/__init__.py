"""People's word on calls and nights: what to hear first, recording what they heard, and what it says of the model."""
