"""Black-box test rig: real Envoy between a raw HTTP client and a scripted provider."""
