# Add this to layered_runtime.layers. The filter gets its map as the response to a call, which by
# default may have only 32 MiB.
- {name: serin, static_layer: {http.async_response_buffer_limit: 67108864}}
