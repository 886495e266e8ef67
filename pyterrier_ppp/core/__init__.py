"""The contract of every predictor, and the checked views of frames, texts and true values that it rests on."""
