# Puts a sample store on the volume. Skip it when your own data are there.
apiVersion: batch/v1
kind: Job
metadata:
  name: fairaa-sample
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sample
          image: registry.example/fairaa-dask:0.2.0
          args: [fairaa, demo, --keep, /data/sample, --rows, "50000"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: fairaa-data}
