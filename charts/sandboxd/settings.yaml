# Written by scripts/reference.py. Change the source and run that.
egress: [allow_private, private, hosts, proxy, no_proxy, proxy_resolves, ca_file]
github: [url, api_url, token_env, token_file, app_id, app_key_env, app_key_file, others]
kubernetes: [namespace, control_url, kubeconfig, context, network, runtime_class, storage_class, cpu_request, memory_request,
  image_pull_policy, pod_template, start_timeout_seconds, schedule_timeout_seconds]
limits: [depth, running, threads, budget_usd, turns, message, attachments, waiting_messages, foreground_seconds,
  request, upload, checkpoint, log, requests_per_second, request_burst, streams, user_sandboxes, user_monthly_usd,
  user_storage, project_sandboxes, project_monthly_usd, retention_days]
mcp: []
oidc: [issuer, client_id, client_secret_env, client_secret_file, scopes, name_claim, groups_claim, member_groups,
  admin_groups, operator_groups, transcript_groups, projects, token_hours]
providers: []
sandbox: [runtime, docker_runtime, image, toolbox_image, memory, cpus, pids, optional_limits, disk, max, spares,
  environments, warm_harnesses, harness_idle_seconds, sleep_after_seconds, release_after_seconds, setup_timeout_seconds,
  ready_timeout_seconds, service_memory, service_cpus]
server: [host, port, public_url, replica_url, database_url_env, database_url_file]
telemetry: [content, trace_url, log_format, log_level]
upstreams: []
webhooks: []
