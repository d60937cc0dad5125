# A second set, in the form of questions.yaml. A language model wrote it, so the labels are model-labelled.
# It was written after the rule in src/cache/gist/. Its near misses change as little as they can, and some
# change just what that rule overlooks. Any key but `ask` and `same` names a kind of near miss.
- ask: How long will a 60 kWh battery take to charge from 20% to 80% on a 7 kW wall box at home?
  same: [how long will a 60 kWh battery take to charge from 20% to 80% on a 7 kW wall box at home, "How long does a 60 kWh battery take to charge from 20% to 80% on a 7 kW wall box at home?", "Home wall box, 7 kW, 60 kWh pack: what is the time from 20% up to 80%?"]
  number: How long will a 62 kWh battery take to charge from 20% to 80% on a 7 kW wall box at home?
  order: How long will a 60 kWh battery take to charge from 80% to 20% on a 7 kW wall box at home?
  unit: How long will a 60 Wh battery take to charge from 20% to 80% on a 7 kW wall box at home?
  symbol: How long will a 60 kWh battery take to charge from 20% to 80% on a .7 kW wall box at home?
- ask: Can my landlord keep the deposit if I leave before the lease ends?
  same: [can my landlord keep the deposit if i leave before the lease ends, "Hi, can my landlord keep the deposit if I leave before the lease ends? Thanks.", "If I move out early, do I lose my deposit?"]
  antonym: Can my landlord keep the deposit if I leave after the lease ends?
  modality: Must my landlord keep the deposit if I leave before the lease ends?
  negation: Can't my landlord keep the deposit unless I leave before the lease ends?
  person: Can my landlord keep the deposit if he leaves before the lease ends?
  order: Can I keep the deposit if my landlord leaves before the lease ends?
- ask: What is the difference between git reset --soft HEAD~1 and git revert?
  same: [what is the difference between git reset --soft HEAD~1 and git revert, "What's the difference between git reset --soft HEAD~1 and git revert?", "How does git revert differ from git reset --soft HEAD~1?"]
  code: What is the difference between git reset --hard HEAD~1 and git revert?
  symbol: What is the difference between git reset --soft HEAD^1 and git revert?
  number: What is the difference between git reset --soft HEAD~2 and git revert?
  case: What is the difference between git reset --soft head~1 and git revert?
- ask: Write a SQL query for all orders where total >= 100 and status != 'paid'.
  same: [write a SQL query for all orders where total >= 100 and status != 'paid', "Please write a SQL query for all orders where total >= 100 and status != 'paid'.", "I need SQL that selects orders of at least 100 whose status is not 'paid'."]
  operator: Write a SQL query for all orders where total <= 100 and status != 'paid'.
  negation: Write a SQL query for all orders where total >= 100 and status = 'paid'.
  logic: Write a SQL query for all orders where total >= 100 or status != 'paid'.
  quotation: Write a SQL query for all orders where total >= 100 and status != 'Paid'.
  symbol: Write a SQL query for all orders where total > 100 and status != 'paid'.
- ask: Who was the prime minister of Australia when the Sydney Olympics opened?
  same: [who was the prime minister of australia when the sydney olympics opened, "Who was Australia's prime minister when the Sydney Olympics opened?", "At the start of the Sydney Games, who led the Australian government?"]
  antonym: Who was the prime minister of Australia when the Sydney Olympics closed?
  name: Who was the prime minister of Austria when the Sydney Olympics opened?
  question: Where was the prime minister of Australia when the Sydney Olympics opened?
  qualifier: Who was the deputy prime minister of Australia when the Sydney Olympics opened?
- ask: Book a table for six at half past seven on Friday.
  same: [book a table for six at half past seven on friday, "Book a table for 6 at half past seven on Friday, please.", "We are six and would like to dine at 7.30 this Friday."]
  number: Book a table for five at half past seven on Friday.
  order: Book a table for seven at half past six on Friday.
  time: Book a table for six at half past seven on Fridays.
  negation: Don't book a table for six at half past seven on Friday.
- ask: Wie viel kostet eine Fahrkarte von Hamburg nach Bremen mit Fahrrad?
  same: [wie viel kostet eine fahrkarte von hamburg nach bremen mit fahrrad, "Was kostet eine Fahrkarte von Hamburg nach Bremen mit Fahrrad?", "Ich will mit dem Rad im Zug von Hamburg nach Bremen. Wie teuer ist das?"]
  order: Wie viel kostet eine Fahrkarte von Bremen nach Hamburg mit Fahrrad?
  negation: Wie viel kostet eine Fahrkarte von Hamburg nach Bremen ohne Fahrrad?
  tense: Wie viel kostete eine Fahrkarte von Hamburg nach Bremen mit Fahrrad?
  name: Wie viel kostet eine Fahrkarte von Homburg nach Bremen mit Fahrrad?
- ask: 从北京到上海的高铁可以带三只猫吗？
  same: ["从北京到上海的高铁可以带三只猫吗", "请问，从北京到上海的高铁可以带三只猫吗？", "我想带三只猫坐高铁从北京去上海，行不行？"]
  order: 从上海到北京的高铁可以带三只猫吗？
  number: 从北京到上海的高铁可以带五只猫吗？
  negation: 从北京到上海的高铁不可以带三只猫吗？
  noun: 从北京到上海的高铁可以带三只狗吗？
- ask: ยาพาราเซตามอลกินก่อนอาหารได้ไหม
  same: ["ยาพาราเซตามอลกินก่อนอาหารได้ไหม?", "ยาพาราเซตามอลกินก่อนอาหารได้ไหมครับ", "กินพาราตอนท้องว่างก่อนมื้ออาหารได้หรือเปล่า"]
  antonym: ยาพาราเซตามอลกินหลังอาหารได้ไหม
  name: ยาแอสไพรินกินก่อนอาหารได้ไหม
- ask: Où est-ce que je peux acheter du pâté près de la gare ?
  same: ["où est-ce que je peux acheter du pâté près de la gare?", "Où puis-je acheter du pâté près de la gare ?", "Je cherche un magasin qui vend du pâté à côté de la gare."]
  accent: Où est-ce que je peux acheter de la pâte près de la gare ?
  antonym: Où est-ce que je peux acheter du pâté loin de la gare ?
  question: Est-ce que je peux acheter du pâté près de la gare ?
- ask: How much does it cost to ship china to the United States?
  same: [how much does it cost to ship china to the united states, "How much would it cost to ship china to the United States?", "What is the price of sending porcelain to the USA?"]
  direction: How much does it cost to ship china from the United States?
  case: How much does it cost to ship China to the United States?
  tense: How much did it cost to ship china to the United States?
  question: How long does it take to ship china to the United States?
- ask: Why does the test fail when userName is null but not when it is empty?
  same: [why does the test fail when userName is null but not when it is empty, "Why is the test failing when userName is null but not when it is empty?", "An empty userName passes the test and a null one fails it. How come?"]
  case: Why does the test fail when username is null but not when it is empty?
  identifier: Why does the test fail when user_name is null but not when it is empty?
  order: Why does the test fail when userName is empty but not when it is null?
  antonym: Why does the test pass when userName is null but not when it is empty?
- ask: How long does a 500 MB file take to download at 50 Mbps?
  same: [How long does a 500MB file take to download at 50Mbps, "How long does it take to download a 500 MB file at 50 Mbps?", "My line does 50 Mbps. What is the wait for 500 MB?"]
  unit: How long does a 500 Mb file take to download at 50 Mbps?
  case: How long does a 500 MB file take to download at 50 MBps?
  capitals: How long does a 500 MB file take to download at 50 MBPS?
  order: How long does a 50 MB file take to download at 500 Mbps?
  antonym: How long does a 500 MB file take to upload at 50 Mbps?
- ask: What should I do if a few of my tomato plants have flowers?
  same: [what should i do if a few of my tomato plants have flowers, "What should I do when a few of my tomato plants have flowers?", "Some of my tomatoes are in bloom. What next?"]
  article: What should I do if few of my tomato plants have flowers?
  quantity: What should I do if all of my tomato plants have flowers?
  negation: What shouldn't I do if a few of my tomato plants have flowers?
  noun: What should I do if a few of my potato plants have flowers?
- ask: Email the customers who cancelled, and refund them.
  same: [email the customers who cancelled and refund them, "Please email the customers who cancelled, and refund them.", "Everyone who cancelled should get a mail and their money back."]
  comma: Email the customers, who cancelled, and refund them.
  logic: Email the customers who cancelled, or refund them.
  mood: Email the customers who cancelled, and refund them?
  number: Email the customer who cancelled, and refund them.
- ask: Can you write Swedish?
  same: [can you write swedish, "Hello, can you write Swedish?", "Are you able to write in Swedish?"]
  mood: Write Swedish.
  person: Can I write Swedish?
  verb: Can you read Swedish?
- ask: Can you find my location?
  same: [can you find my location, "Can you find my current location?", "Are you able to work out where I am?"]
  mood: Find my location.
  person: Can they find my location?
  tense: Did you find my location?
- ask: Could I have diabetes if I am always thirsty?
  same: [could i have diabetes if i'm always thirsty, "Might I have diabetes if I am always thirsty?", "Is constant thirst a sign of diabetes?"]
  negation: Could I have diabetes if I am never thirsty?
  frequency: Could I have diabetes if I am sometimes thirsty?
  order: Could I be always thirsty if I have diabetes?
- ask: Could I drive in Spain with my old licence?
  same: [could i drive in spain with my old licence, "Could I drive in Spain with my old license?", "Would my old licence be accepted on Spanish roads?"]
  modality: Should I drive in Spain with my old licence?
  direction: Could I drive to Spain with my old licence?
  antonym: Could I drive in Spain with my new licence?
- ask: What is 7 minus 2 times 3 squared?
  same: [what is 7 minus 2 times 3 squared, "What's seven minus two times three squared?", "Square 3, double it, and take that from 7."]
  comma: What is 7 minus 2, times 3 squared?
  order: What is 7 minus 3 times 2 squared?
  operator: What is 7 plus 2 times 3 squared?
  symbol: What is -7 minus 2 times 3 squared?
- ask: Is it correct to write two dogs in a formal essay?
  same: [is it correct to write two dogs in a formal essay, "Is it right to write two dogs in a formal essay?", "In formal essays, may the count in two dogs be written out?"]
  mention: Is it correct to write 2 dogs in a formal essay?
  antonym: Is it correct to write two dogs in an informal essay?
  negation: Is it incorrect to write two dogs in a formal essay?
- ask: Should I use don't in a cover note to a bank?
  same: [should i use don't in a cover note to a bank, "Should I use don't in a cover note for a bank?", "Is the contraction don't acceptable when applying to a bank?"]
  mention: Should I use do not in a cover note to a bank?
  apostrophe: Should I use dont in a cover note to a bank?
  direction: Should I use don't in a cover note from a bank?
- ask: Why is String slower than an array of bytes in my Java program?
  same: [why is String slower than an array of bytes in my java program, "Why is a String slower than an array of bytes in my Java program?", "In Java, my byte arrays outrun String. What is the cause?"]
  antonym: Why is String faster than an array of bytes in my Java program?
  order: Why is an array of bytes slower than String in my Java program?
  case: Why is String slower than an array of Bytes in my Java program?
  name: Why is String slower than an array of bytes in my JavaScript program?
- ask: how do i print the value of path in zsh
  same: ["How do I print the value of path in zsh?", "how can i print the value of path in zsh", "show what path holds in a zsh session"]
  case: how do i print the value of PATH in zsh
  name: how do i print the value of fpath in zsh
  symbol: how do i print the value of $path[1] in zsh
- ask: Reply to "See you at noon, Tom" and say that I will be there.
  same: ['reply to "See you at noon, Tom" and say that I will be there', 'Please reply to "See you at noon, Tom" and say that I will be there.', 'Confirm my attendance in answer to "See you at noon, Tom".']
  quotation: Reply to "See you at noon, Tim" and say that I will be there.
  negation: Reply to "See you at noon, Tom" and say that I won't be there.
  modality: Reply to "See you at noon, Tom" and say that I may be there.
  emoji: Reply to "See you at noon, Tom" and say that I will be there 😢
- ask: Where is parcel AB12-77X that I ordered on 03/04/2025?
  same: ["where is parcel AB12-77X that I ordered on 03/04/2025?", "Where's parcel AB12-77X that I ordered on 03/04/2025?", "Track AB12-77X for me, bought on 03/04/2025."]
  identifier: Where is parcel AB21-77X that I ordered on 03/04/2025?
  date: Where is parcel AB12-77X that I ordered on 04/03/2025?
  symbol: Where is parcel AB12-77X that I ordered on 03/04/2025 +1?
  tense: Where was parcel AB12-77X that I ordered on 03/04/2025?
