"""A source whose rows a test states outright."""

from shardkit.pipelines import Entry, Source
from tests.support.datasets import encoded, picture


class InMemory(Source):
    """Each row is a dict of `Entry` fields, and perhaps the file's `data`.

    Without that it shows `picture(n)`, where `n` defaults to the row's place.
    """

    def __init__(self, rows):
        self.rows = [{"n": n} | row for n, row in enumerate(rows)]

    @classmethod
    def of_files(cls, files, labels=None, **meta):
        """Record n has the id "n", and the n-th of each other list."""
        return cls(
            {
                "id": str(n),
                "data": data,
                "size": len(data),
                "label": labels[n] if labels else 0,
                "meta": {name: values[n] for name, values in meta.items()},
            }
            for n, data in enumerate(files)
        )

    def entries(self, columns):
        for place, row in enumerate(self.rows):
            fields = {name: value for name, value in row.items() if name not in ("n", "data")}
            yield Entry(**{"id": f"{row['n']:04d}", "size": 1000} | fields, location=str(place))

    def read(self, entry):
        row = self.rows[int(entry.location)]
        return row["data"] if "data" in row else encoded(picture(row["n"], (16, 16)))
