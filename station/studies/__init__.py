"""The comparisons of Luque et al. 2018 (temporal) and Xie 2017 (multilabel), on any labelled recordings."""
