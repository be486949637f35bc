# One image for the head and the workers. From the repository's root:
#   docker build --file clusters/Dockerfile --tag REGISTRY/augtune:0.1.0 .
# PyTorch's wheels bring their own CUDA libraries, so a host needs only NVIDIA's driver.
FROM python:3.14-slim

# Ray's launcher needs ssh, rsync and the clouds' clients; KubeRay's probes may call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /src/
COPY pipelines /src/pipelines
COPY search /src/search
RUN pip install --no-cache-dir --constraint /src/constraints.txt \
        /src boto3 cryptography google-api-python-client \
    && useradd --create-home --uid 1000 ray

# The token is never part of the image: the launcher or KubeRay hands it to each node.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/ray
