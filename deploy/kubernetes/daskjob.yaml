apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: fairaa
spec:
  job:
    spec:
      # Each restart runs the same command, which resumes from the checkpoint.
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # Or every start walks through every chunk.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fit
          image: &image registry.example/fairaa-dask:0.2.0
          args:
            - fairaa
            - fit
            - /data/sample/data.zarr
            - -k4
            - --sensitive=group
            - --seed=0
            - --out=/data/result.zarr
            - --checkpoint=/data/checkpoint
            - --work-dir=/data/work
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --wait=900
          env: &member-env
            - &tls {name: DASK_CONFIG, value: /certs/tls.yaml}
            # Left to itself, the operator fills in a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://fairaa-scheduler:8786"}
          resources:
            requests: {cpu: "1", memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &member-mounts
            - &certs-mount {name: certs, mountPath: /certs, readOnly: true}
            - {name: data, mountPath: /data}
      volumes: &member-volumes
        - &certs
          name: certs
          secret: {secretName: fairaa-certs, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: fairaa-data}

  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=2
                - --memory-limit=4GiB
                - --local-directory=/tmp
                - --dashboard-address=127.0.0.1:0
              env: *member-env
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext: *container-security
              volumeMounts: *member-mounts
          volumes: *member-volumes

      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: scheduler
              image: *image
              args:
                - dask
                - scheduler
                - --protocol=tls
                - --host=$(POD_IP)
                - --dashboard-address=127.0.0.1:8787 # It has no login.
              env:
                - *tls
                - name: POD_IP
                  valueFrom:
                    fieldRef: {fieldPath: status.podIP}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              securityContext: *container-security
              volumeMounts: [*certs-mount]
          volumes: [*certs]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: fairaa
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
