"""A damaged file is read, or refused by name. `TENALGOS_MUTATIONS=3000` tries more."""

import gzip
import io
import os
import random

import numpy as np
import pandas as pd
import pytest

import tenalgos as ta

N_MUTATIONS = int(os.environ.get("TENALGOS_MUTATIONS", "30"))
TABLE = pd.DataFrame({"size": [1.5, None, -3e2], "sky": ["sun", 'a "b", c', None], "n": [1, 2, 3]})
ARFF = b"""% weather
@relation 'the sky'
@attribute size numeric
@attribute "sky now" {sun, 'light rain'}
@attribute day date yyyy-MM-dd
@attribute note string
@data
1.5,sun,2020-01-02,'a, b'
?,'light rain',?,x
"""
PIECES = [*(bytes([byte]) for byte in b"\0\t\n\r \"#%',-.:;?@\\e{}0\xff"), b"\xef\xbb\xbf"]
PIECES += [b"nan", b"inf", b"1e999", b"9" * 25, b"-1", b"@data", b"qid:", "²\u2028".encode()]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


FILES = {
    "table.csv": (ta.read_table, written(lambda file: TABLE.to_csv(file, index=False))),
    "commas.csv": (ta.read_table, b"sep=;\r\na;b;c\r\n1,5;2.000,5;x\r\n2,5;3,25;y\r\n;;\r\n"),
    "aligned.txt": (ta.read_table, b"# note\n  1.0   2  a\n 10.5  30  b\n  7.0   4  ?\n"),
    "table.csv.gz": (ta.read_table, gzip.compress(b"a,b\n1,2\n3,4\n", mtime=0)),
    "table.arff": (ta.read_table, ARFF),
    "rows.svm": (ta.read_table, b"1 1:0.5 3:2 # note\n-1 2:1e-3\n1 1:1 4:4\n"),
    "table.xlsx": (ta.read_table, written(lambda file: TABLE.to_excel(file, index=False))),
    "table.parquet": (ta.read_table, written(TABLE.to_parquet)),
    "table.npy": (ta.read_table, written(lambda file: np.save(file, np.eye(3)))),
    "baskets.dat": (ta.read_baskets, b"1 2 3\n2 3\n\n1 4 5 6\n"),
    "lists.csv": (ta.read_baskets, b'milk,bread\n"eggs, large",milk,tea\ntea\n'),
    "orders.csv": (ta.read_baskets, b"order,item\n1,milk\n1,tea\n2,milk\n3,tea\n"),
    "flags.csv": (ta.read_baskets, b"milk,tea,jam\n1,0,1\n0,1,1\n1,1,0\n"),
    "edges.txt": (ta.read_edges, b"# FromNodeId\tToNodeId\n0\t1\n1\t2\n2\t0\n"),
    "edges.csv": (ta.read_edges, b'source,target,weight\na,b,1.5\n"c d",a,2\nb,a,3\n'),
}


def mutated(content, draw):
    for _ in range(draw.choice([1, 1, 2, 4])):
        start = draw.randrange(len(content) + 1)
        stop = start + draw.choice([0, 0, 1, 1, 3, 12, len(content)])
        same_length = draw.randbytes(len(content[start:stop]))
        middle = draw.choice([b"", content[start:stop] * 2, same_length, *draw.sample(PIECES, 4)])
        content = content[:start] + middle + content[stop:]
    return content


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_is_read_or_refused(name, tmp_path):
    (read, content), path, draw = FILES[name], tmp_path / name, random.Random(0)
    path.write_bytes(content)
    assert len(read(path)) > 1
    faults = {}
    for _ in range(N_MUTATIONS):
        path.write_bytes(mutant := mutated(content, draw))
        try:
            read(path)
        except Exception as error:
            if not (isinstance(error, ValueError | OSError) and name in str(error)):
                faults[repr(error)[:60]] = mutant[:300]
    assert not faults, "\n".join(map(str, faults.items()))
