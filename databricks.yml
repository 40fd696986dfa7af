# A Databricks bundle for the nightly job. It has not been run on Databricks; see docs/deploying.md.
#   databricks bundle deploy --var config=/Volumes/main/recs/files/shop.yaml --var node_type=m6i.xlarge
bundle:
  name: yeanay

variables:
  config:
    description: The config's path, in a volume or the workspace
  node_type:
    description: A node type of your cloud

artifacts:
  wheel:
    type: whl
    path: .
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    nightly:
      name: yeanay nightly
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 0 2 * * ?
        timezone_id: UTC
      tasks:
        - task_key: run
          python_wheel_task:
            package_name: yeanay
            entry_point: yeanay
            parameters: [run, "${var.config}"]
          libraries:
            - whl: ./dist/*.whl
          new_cluster:
            spark_version: 17.3.x-scala2.13
            node_type_id: ${var.node_type}
            num_workers: 2
            data_security_mode: SINGLE_USER

targets:
  default:
    default: true
