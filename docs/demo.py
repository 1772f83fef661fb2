"""The main job on real data: Mahalanobis distances among scikit-learn's handwritten digits."""

import tempfile

import dask.dataframe as dd
from sklearn.datasets import load_digits

import chunkdist  # noqa: F401  (adds .dist)


def main():
    digits = load_digits(as_frame=True)
    names = [f"{digit} (#{number})" for number, digit in digits.target.items()]
    table = digits.data.assign(image=names)
    with tempfile.TemporaryDirectory() as folder:
        dd.from_pandas(table, npartitions=8).to_parquet(folder, write_index=False)
        df = dd.read_parquet(folder)
        distances = df.dist.pairwise("mahalanobis", label="image")
        print(distances, end="\n\n")
        print(distances[:6, :6].to_pandas().round(2), end="\n\n")
        rank = df.dist.fit("mahalanobis", label="image").rank
        print(f"{rank} of the 64 pixels vary; the constant ones add nothing.\n")
        print(df.dist.nearest(1, "mahalanobis", label="image").compute().head(6))


if __name__ == "__main__":
    main()
