# One image serves the SuperLink, the SuperNodes and `flwr run`. Build it from the checkout's root.
FROM python:3.11-slim AS build

# Another package index, such as the one with PyTorch's much smaller CPU builds.
ARG PIP_EXTRA_INDEX_URL
COPY . /source
RUN python -m venv /opt/fl-fair \
    && /opt/fl-fair/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[privacy]"

FROM python:3.11-slim

RUN useradd --create-home --uid 10001 fair && install -d -o fair /runs /home/fair/.flwr
COPY --from=build /opt/fl-fair /opt/fl-fair
# The Flower app. Its code is the installed package.
COPY pyproject.toml LICENSE /app/
COPY --chown=fair docker/config.toml /home/fair/.flwr/config.toml

ENV PATH="/opt/fl-fair/bin:$PATH"
ENV FLWR_TELEMETRY_ENABLED=0
ENV FLWR_DISABLE_UPDATE_CHECK=1
USER 10001
WORKDIR /runs
CMD ["fl-fair", "--help"]
