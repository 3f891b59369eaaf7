"""The comparison of Luque et al. 2018."""
