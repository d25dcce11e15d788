CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
INSERT INTO orders SELECT i, printf('customer %d', i * 7919 % 20011), hex(i * 31) || '-item', i % 9973 FROM n;
CREATE INDEX by_customer ON orders(customer);
SELECT count(*) FROM (SELECT customer, group_concat(upper(item)), sum(cents) FROM orders GROUP BY customer);
SELECT sum(length(json_object('who', customer, 'what', replace(item, '-', ' ')))) FROM orders;
.print done
