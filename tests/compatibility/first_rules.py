"""Sources that release e6d514f lists wrongly. `first-rules.json` has the digests that it gave."""

from tests.support.sources import zipped

PETS = {f"{pet}/p{n}.jpg": "x" * (n + 1) for n, pet in enumerate(["cat", "dog"] * 10)}
FLAT = {f"p{n}.jpg": "x" for n in range(4)}
CAPTIONS = 'id\tlabel\tc\np0\ta\t"x\np1\ta\tx\np2\ta\tx"\np3\tb\tx\n'

# The kind of source, its files, and its options.
CASES = {
    "names without suffix": (
        "Folder",
        FLAT | {"l.txt": "p3 a\np2 b\np1 a\np0 b\n"},
        {"labels": "l.txt"},
    ),
    "spaces in labels": (
        "Table",
        FLAT | {"l.txt": "p0.jpg red fox\np1.jpg red panda\n"},
        {"labels": "l.txt"},
    ),
    "list of paths": ("Table", PETS | {"l.txt": "cat/p0\ndog/p1\n"}, {"labels": "l.txt"}),
    "class like a column": ("Table", FLAT | {"l.csv": "photo,kind\np0,a\np1,path\np2,path\n"}, {}),
    "stray quotes": ("Table", FLAT | {"l.tsv": CAPTIONS}, {}),
    "missing numbers": ("Table", FLAT | {"l.csv": "id,label\np0,1.0\np1,NA\n"}, {}),
    "called total": (
        "Table",
        {"a.jpg": "x", "Total.jpg": "x", "l.csv": "id,label\na,x\nTotal,x"},
        {},
    ),
    "truths for splits": (
        "Table",
        FLAT | {"l.csv": "id,label,is_valid\np0,a,True\np1,a,False\n"},
        {"split_column": "is_valid"},
    ),
    "a table in each split": (
        "Table",
        {
            f"{s}/{name}": data
            for s in ("train", "val")
            for name, data in (("a.jpg", "x"), (f"{s}.csv", "id,label\na,x"))
        },
        {},
    ),
    "thumbnails": ("Folder", PETS | {"cat/@eaDir/p0.jpg/THUMB.jpg": "x"}, {}),
    "code": ("Folder", PETS | {"tools/evaluate.m": "x"}, {}),
    "a folder of images": ("Folder", {"images/a.jpg": "x"}, {}),
    "partly unpacked": ("Folder", dict(list(PETS.items())[1:]) | {"all.zip": zipped(PETS)}, {}),
}
