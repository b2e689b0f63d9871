"""Training, adapting and evaluating the detector and the segmenter."""
