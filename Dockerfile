FROM python:3.13-slim

COPY pyproject.toml README.md /src/
COPY lua /src/lua
COPY rdurable /src/rdurable
RUN pip install --no-cache-dir '/src[web,uvloop,archive,crypto]' && useradd --create-home rdurable \
    && install -d -o rdurable /blobs

USER rdurable
WORKDIR /home/rdurable
COPY examples examples
CMD ["rdurable", "worker", "examples/checkout.py"]
