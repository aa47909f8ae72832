"""Feeding a table to a matrix in batches."""

from itertools import pairwise

import hornbeam as xgb


class Batches(xgb.DataIter):
    """Rows between `bounds`, each batch a page of its own unless the options say otherwise."""

    def __init__(self, bounds, fields, cache_prefix=None, min_cache_page_bytes=0):
        super().__init__(cache_prefix, min_cache_page_bytes=min_cache_page_bytes)
        self.spans, self.fields, self.position, self.passes = list(pairwise(bounds)), fields, 0, 0

    def reset(self):
        self.position = 0

    def batch(self):
        first, end = self.spans[self.position]
        return {name: values[first:end] for name, values in self.fields.items()}

    def next(self, input_data):
        if self.position == len(self.spans):
            self.passes += 1
            return False
        input_data(**self.batch())
        self.position += 1
        return True
