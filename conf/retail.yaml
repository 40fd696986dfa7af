# Purchases and returns, as in Online Retail (Chen, Sain and Guo 2012; UCI).
#   yeanay run conf/retail.yaml --set input.path=/where/it/is/online_retail.csv
name: retail
warehouse: ../warehouse/retail
input:
  path: ../data/online-retail/online_retail.csv.gz
  derive: {sku: "upper(StockCode)"}
  # Products' codes start with a digit; the others are postage, fees and discounts.
  where: "CustomerID IS NOT NULL AND StockCode RLIKE '^[0-9]'"
  columns: {user: CustomerID, item: sku, time: InvoiceDate}
# Weak rules are netted by their confidence: 100 bought and 1 returned stays positive, all returned is negative.
labels:
  - {when: "InvoiceNo LIKE 'C%'", label: negative, confidence: "abs(Quantity)", weak: true}
  - {when: "Quantity > 0", label: positive, confidence: Quantity, weak: true}
horizon: 14d
models:
  blend: {}
  als: {}
  bpr: {}
  plain_bpr: {type: bpr, negatives: false}
recommend: {k: 10, model: best, caution: auto}
