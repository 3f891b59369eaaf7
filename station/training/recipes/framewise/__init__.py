"""The frame-based methods of Luque et al. 2018."""
