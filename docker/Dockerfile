# One image serves the coordinator and the sites. Build it from the checkout's root.
FROM python:3.11-slim AS build

# Another package index, such as the one with PyTorch's much smaller CPU builds.
ARG PIP_EXTRA_INDEX_URL
COPY . /source
RUN python -m venv /opt/fl-fair \
    && /opt/fl-fair/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[privacy]"

FROM python:3.11-slim

RUN useradd --create-home --uid 10001 fair && install -d -o fair /runs
COPY --from=build /opt/fl-fair /opt/fl-fair
# The app for `flwr run`. Its code is the installed package.
COPY pyproject.toml LICENSE /app/

ENV PATH="/opt/fl-fair/bin:$PATH"
ENV FLWR_TELEMETRY_ENABLED=0
ENV FLWR_DISABLE_UPDATE_CHECK=1
USER 10001
WORKDIR /runs
CMD ["fl-fair", "--help"]
