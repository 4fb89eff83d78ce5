"""`gpuledger view`: one HTML file. Python gathers the data, and the scripts in assets/ draw it with plotly.js."""
