"""The experiments of Zheng et al. (2023), on the data sets that can be had."""
