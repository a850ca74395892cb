# The extra holds only the client, so `mlflow ui` needs `pip install mlflow`. A setting that changes
# on a resume becomes a tag such as resumed.rounds. MLflow's telemetry is switched off.
name: mlflow
uri: null  # MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
experiment: null  # MLFLOW_EXPERIMENT_NAME, or else fl-fair
