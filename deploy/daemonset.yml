# `cgtrace serve` on every node. Set `image` to the one that you pushed.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cgtrace
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cgtrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cgtrace}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: cgtrace
          image: localhost/cgtrace:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --listen, "0.0.0.0:9753"]
          ports: [{name: metrics, containerPort: 9753}]
          readinessProbe: {tcpSocket: {port: metrics}}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsUser: 0 # Kubernetes gives capabilities to no other user
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [BPF, PERFMON]} # before Linux 5.11, add SYS_RESOURCE
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # The links' own names are enough. The logs that they lead to are not mounted.
            - {name: names, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: names, hostPath: {path: /var/log/containers, type: Directory}}
