"""From files to the counts of an audit: `inputs` reads them, and `pooling` adds them up."""
