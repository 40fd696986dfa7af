# Supermarket baskets with a product catalogue, as in The Complete Journey (84.51°; CC0).
#   yeanay run conf/grocery.yaml --set input.path=/where/it/is/baskets.csv --set items.path=/where/it/is/products.csv
name: grocery
warehouse: ../warehouse/grocery
input:
  path: ../data/grocery/baskets.csv.gz
  columns: {user: household_id, item: product_id, time: transaction_timestamp, session: basket_id}
items:
  path: ../data/grocery/products.csv.gz
  columns: {item: product_id, title: product_type, category: product_category}
  features: [manufacturer_id, department, brand, package_size]
labels:
  - {label: positive}
horizon: 14d
recommend:
  k: 10
  exclude: [negative]  # People buy the same groceries again.
  max_per_category: 3
  by_category: {k: 10, categories: 5}
  because: 2
similar: {k: 20, within: session}  # Bought together.
