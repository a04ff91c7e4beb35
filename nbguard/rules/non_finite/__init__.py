"""NaN and infinity in a watched run's loss or gradients."""
