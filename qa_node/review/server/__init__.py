"""The local web server of `qa-node review`. It shows the images, and what `export` will do with each study."""
