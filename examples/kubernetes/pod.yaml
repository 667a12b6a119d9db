# Envoy with serin as a native sidecar, which needs Kubernetes 1.29 or later. serin starts before
# Envoy and stops after it. The pod meets the "restricted" Pod Security Standard.
#
# Set the image to where you pushed it, and --join to your servers. They must reach the pod on 8301.
apiVersion: v1
kind: Pod
metadata:
  name: edge
  labels: {app: edge}
spec:
  automountServiceAccountToken: false
  # A Service's variables could be taken for settings of serin or Consul.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}

  initContainers:
  - name: serin-init
    image: &image serin:dev
    args: [init, envoy, --listen=0.0.0.0:8080, --out=/proxy]
    securityContext: &confined
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
    - {name: proxy, mountPath: /proxy}

  - name: serin
    image: *image
    restartPolicy: Always
    args: [run, --join=consul-server.consul.svc, --datacenter=dc1, --log-format=json]
    env:
    - name: SERIN_ADVERTISE
      valueFrom: {fieldRef: {fieldPath: status.podIP}}
    - name: SERIN_ENCRYPT
      valueFrom: {secretKeyRef: {name: serin, key: gossip-key, optional: true}}
    - name: CONSUL_HTTP_TOKEN
      valueFrom: {secretKeyRef: {name: serin, key: token, optional: true}}
    ports:
    - {name: gossip-tcp, containerPort: 8301, protocol: TCP}
    - {name: gossip-udp, containerPort: 8301, protocol: UDP}
    # The admin API is on loopback, where the kubelet cannot ask it. Envoy waits for this probe.
    startupProbe:
      exec: {command: [serin, health]}
      periodSeconds: 1
      failureThreshold: 300
    # There is no readiness probe, as Envoy goes on routing while serin restarts.
    livenessProbe:
      exec: {command: [serin, health, --live]}
      timeoutSeconds: 5
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
    securityContext: *confined
    volumeMounts:
    - {name: data, mountPath: /var/lib/serin}

  containers:
  - name: envoy
    image: envoyproxy/envoy:v1.40.2
    command: [envoy, --disable-hot-restart, --concurrency, "2", -c, /proxy/envoy.yaml]
    ports:
    - {name: http, containerPort: 8080}
    readinessProbe:
      tcpSocket: {port: http}
    securityContext: *confined
    volumeMounts:
    - {name: proxy, mountPath: /proxy, readOnly: true}

  volumes:
  - {name: proxy, emptyDir: {}}
  - {name: data, emptyDir: {}}
