# Weirgate in front of one model server on port 8000. From the project's root:
#   ./build.sh && func-e run -c envoy/envoy.yaml
# `weirgate envoy POLICY` prints a fuller file, with TLS and credentials.
admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}

static_resources:
  listeners:
  - name: weirgate
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    per_connection_buffer_limit_bytes: 50331648 # above the filter's 32 MiB limit on a body
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: weirgate
          http2_protocol_options: {initial_stream_window_size: 50331648} # the same, for HTTP/2
          stream_idle_timeout: 3700s # runs while a request waits, so keep it above the longest deadline
          request_headers_timeout: 10s # the filter sees nothing until they are whole
          delayed_close_timeout: 0s # or an HTTP/1.1 caller learns of a cut stream a second late
          normalize_path: true
          merge_slashes: true
          upgrade_configs: [{upgrade_type: websocket}] # so that the filter can tell the client to use HTTP
          access_log: # one decision record for each request
          - name: weirgate
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format: {text_format_source: {inline_string: "%FILTER_STATE(wasm.weirgate:PLAIN)%\n"}}
          http_filters:
          - name: envoy.filters.http.wasm
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: weirgate
                allow_on_headers_stop_iteration: true # lets the filter hold the headers while it reads the body
                failure_policy: FAIL_RELOAD
                vm_config:
                  vm_id: weirgate
                  runtime: envoy.wasm.runtime.v8
                  code: {local: {filename: dist/weirgate.wasm}}
                configuration:
                  "@type": type.googleapis.com/google.protobuf.Struct
                  value: # the policy
                    version: 1
                    pools: {main: {cluster: llm, max_active: 16}}
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          route_config:
            request_headers_to_remove: [x-weirgate-cluster]
            virtual_hosts:
            - name: pools
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route: {cluster_header: x-weirgate-cluster, timeout: 0s} # the filter keeps the deadline

  clusters:
  - name: llm
    load_assignment:
      cluster_name: llm
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8000}}}
    upstream_connection_options: # or a NAT would drop a call whose reply is silent for minutes
      tcp_keepalive: {keepalive_time: 30, keepalive_interval: 10, keepalive_probes: 6}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options: {idle_timeout: 50s} # closes a spare connection before a load balancer does
        explicit_http_config: {http_protocol_options: {}}

stats_config:
  stats_tags: # turn the parts of the filter's metric names into labels
  - {tag_name: action, regex: '(action=\.=(.*?);\.;)'}
  - {tag_name: class, regex: '(class=\.=(.*?);\.;)'}
  - {tag_name: kind, regex: '(kind=\.=(.*?);\.;)'}
  - {tag_name: model, regex: '(model=\.=(.*?);\.;)'}
  - {tag_name: outcome, regex: '(outcome=\.=(.*?);\.;)'}
  - {tag_name: policy, regex: '(policy=\.=(.*?);\.;)'}
  - {tag_name: pool, regex: '(pool=\.=(.*?);\.;)'}
  - {tag_name: reason, regex: '(reason=\.=(.*?);\.;)'}
  - {tag_name: tenant, regex: '(tenant=\.=(.*?);\.;)'}
