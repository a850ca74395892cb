name: mlflow
uri: null  # MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
experiment: null  # MLFLOW_EXPERIMENT_NAME, or else fl-fair
